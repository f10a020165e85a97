# The benchmarks' own checks, and `./dev compare`. What they print is tested in ../command.

if get_option('b_sanitize') != 'none'
  subdir_done()
endif
spoiler = shared_module('spoiler', 'spoiler.c',
  dependencies: [weft_dep.partial_dependency(includes: true),
    cc.find_library('dl', required: false)],
)
foreach name : ['compare', 'wrong_data']
  test('bench_' + name, find_program(name + '.sh'),
    depends: [weft_command, spoiler],
    env: test_env + {'COMMAND': weft_command.full_path(), 'SPOILER': spoiler.full_path()},
    protocol: 'tap',
    suite: 'bench',
    timeout: 180,
  )
endforeach
