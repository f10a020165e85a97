# A project that has weft as a subproject. See ../subproject.sh.
project('parent', 'c', default_options: 'warning_level=1')

executable('hello', 'hello.c', dependencies: dependency('weft', version: '>= 1.0'))
executable('careless', 'careless.c')
test('hello', find_program('weft'), args: ['run', '-n', '2', meson.current_build_dir() / 'hello'])
