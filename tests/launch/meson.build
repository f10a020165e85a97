# Joining under each launcher, and `weft run` across the hosts of a lab.

member = executable('member', 'member.c', dependencies: weft_dep)
launch_targets = modules + examples + [weft_command, member]
if mpi_programs.keys().length() > 0
  launch_targets += executable('member_with_mpi', 'member.c',
    c_args: '-DWITH_MPI',
    dependencies: [weft_dep, mpi],
  )
endif

# The real launchers take long to start, and one case of 'environments' has PMIx too.
real_launchers = get_option('b_sanitize') == 'none' ? ['mpirun', 'slurm'] : []
foreach name : ['environments', 'examples', 'hosts'] + real_launchers
  test('launch_' + name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: launch_targets,
    protocol: 'tap',
    suite: 'launch',
    timeout: 400,
  )
endforeach

test('describe', executable('describe', 'describe.c', dependencies: harness_dep),
  env: test_env,
  protocol: 'tap',
  suite: 'launch',
  timeout: 120,
)
