project('weft', 'c',
  version: '1.0.0',
  license: 'BSD-3-Clause',
  meson_version: '>= 0.61',
  default_options: ['c_std=c11', 'warning_level=2', 'buildtype=debugoptimized', 'libdir=lib',
    'b_lto=true'],
)

cc = meson.get_compiler('c')
add_project_arguments(
  '-D_GNU_SOURCE',
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla',
    '-Wno-missing-field-initializers',
  ),
  language: 'c',
)

public_include = include_directories('include')
threads = dependency('threads')
libevent = dependency('libevent_core', include_type: 'system')
libsodium = dependency('libsodium')
install_headers('include/weft.h')
install_headers('include/weft/provider.h', subdir: 'weft')

subdir('providers')
subdir('lib')
foreach name : ['ompi', 'libfabric']
  subdir('adapters' / name)
endforeach
subdir('bench')
subdir('tools')
subdir('docs/examples')
if get_option('tests').allowed()
  subdir('tests')
endif
