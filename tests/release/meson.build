# What a release keeps: the ABI, the limits, settings and JSON. Also samples of the wire format.

blank_modules = [shared_module('blank0', 'module.c'), shared_module('blank1', 'module.c')]
release_support = static_library('release', 'stand_in.c', 'stored.c',
  c_args: ['-DSTORED="@0@"'.format(meson.current_source_dir()),
    '-DMODULES="@0@"'.format(meson.current_build_dir())],
  dependencies: [core_dep.partial_dependency(includes: true, compile_args: true), cmocka],
)

foreach name : ['addresses', 'frames', 'gateway', 'growth', 'limits', 'settings']
  test('release_' + name,
    executable(name, name + '.c',
      link_with: release_support,
      link_args: '-Wl,--undefined=weft_shm_provider', # which the core refers to only weakly
      dependencies: [core_dep, cmocka],
    ),
    depends: blank_modules,
    env: test_env,
    protocol: 'tap',
    suite: ['release', 'quick'],
    timeout: 120,
  )
endforeach

# These see only the headers of 1.0.0, and link this build's library.
v1_include = include_directories('v1/include')
v1_programs = [shared_module('packets', 'v1/examples/packets.c', include_directories: v1_include)]
foreach name : ['client', 'event_loop', 'hello', 'server']
  v1_programs += executable(name, 'v1/examples' / name + '.c',
    include_directories: v1_include,
    link_with: libweft,
    dependencies: dependency('libevent_core', include_type: 'system'),
  )
endforeach
test('release_programs', find_program('programs.sh'),
  depends: [v1_programs, weft_command],
  env: {'COMMAND': weft_command.full_path(), 'PROGRAMS': meson.current_build_dir()},
  protocol: 'tap',
  suite: ['release', 'quick', 'lto'],
  timeout: 180,
)

# A sanitizer would add nothing to these, and its library to what libweft links.
if get_option('b_sanitize') == 'none'
  foreach name : ['interface', 'commands']
    test('release_' + name, find_program(name + '.sh'),
      depends: weft_command,
      env: test_env + {
        'COMMAND': weft_command.full_path(),
        'LIBRARY': meson.project_build_root() / 'lib' / 'libweft.so',
        'VERSION': meson.project_version(),
      },
      protocol: 'tap',
      suite: name == 'interface' ? ['release', 'lto'] : ['release'],
      timeout: 180,
    )
  endforeach
endif

# interface.sh builds it in many ways; this one tells the linter how.
executable('header', 'header.c', dependencies: weft_dep, build_by_default: false)
