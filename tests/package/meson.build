# Installing weft, and building programs against it.
# `./dev test package` runs the costly forms.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

foreach name : ['installed', 'subproject']
  test(name, find_program(name + '.sh'), priority: 1, protocol: 'tap', suite: 'package', timeout: 600)
endforeach

test('manual', find_program('manual.sh'),
  depends: weft_command,
  env: {'COMMAND': weft_command.full_path()},
  protocol: 'tap',
  suite: 'package',
)
test('versions', find_program('versions.sh'),
  args: meson.project_version(),
  protocol: 'tap',
  suite: ['package', 'quick'],
)
test('links', find_program('links.py'), protocol: 'tap', suite: ['package', 'quick'])
