project('weft', 'c',
  version: '2.0.0',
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
gcc_lto = get_option('b_lto') and cc.get_id() == 'gcc'
if gcc_lto # with a plain -flto, it warns that it uses one core
  add_project_link_arguments('-flto=auto', language: 'c')
endif

public_include = include_directories('include')
# The header-only part of lib/base, which providers and tools share with the core.
base_headers = declare_dependency(include_directories: 'lib')
threads = dependency('threads')
libsodium = dependency('libsodium')
openssl = [
  dependency('libssl', version: '>= 3.0', include_type: 'system'),
  dependency('libcrypto', include_type: 'system'),
]
install_headers('include/weft.h')
install_headers('include/weft/provider.h', subdir: 'weft')

subdir('lib/security')
subdir('providers')
subdir('lib')
foreach name : ['corrections', 'ompi', 'libfabric']
  subdir('adapters' / name)
endforeach
subdir('bench')
subdir('tools')
meson.override_find_program('weft', weft_command)
subdir('docs/man')
subdir('packaging/cmake')

with_tests = get_option('tests').disable_auto_if(meson.is_subproject()).allowed()
if with_tests or not meson.is_subproject()
  subdir('docs/examples')
endif
subdir('python')
if with_tests
  subdir('tests')
endif

summary({
  'verbs': 'verbs' in provider_modules,
  'ofi': 'ofi' in provider_modules,
  'pmix': 'pmix' in provider_modules,
  'ompi_adapter': 'ompi4' in ompi_components,
  'ompi5_adapter': 'ompi5' in ompi_components,
  'libfabric_adapter': is_variable('libfabric_adapter'),
}, section: 'Optional parts', bool_yn: true)
