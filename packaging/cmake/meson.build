# What find_package(weft) reads. meson's own module for this needs CMake to be installed.
cmake_dir = get_option('libdir') / 'cmake/weft'
headers_from_library = run_command(
  'realpath', '--canonicalize-missing', '--no-symlinks',
  '--relative-to', get_option('prefix') / get_option('libdir'),
  get_option('prefix') / get_option('includedir'),
  check: true,
).stdout().strip()

foreach name : ['weft-config.cmake', 'weft-config-version.cmake']
  configure_file(input: name + '.in', output: name,
    configuration: {'VERSION': meson.project_version(), 'HEADERS': headers_from_library},
    install_dir: cmake_dir,
  )
endforeach
