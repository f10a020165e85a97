# Open MPI 4.1 on weft, across the hosts of a lab.
if not is_variable('ompi_component') or mpi_programs.keys().length() == 0
  subdir_done()
endif

mpi_targets = [ompi_component, weft_command]
foreach name, program : mpi_programs
  mpi_targets += program
endforeach

foreach name : ['programs', 'component'] + (get_option('b_sanitize') == 'none' ? ['scenarios'] : [])
  test('ompi_' + name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root(), 'SANITIZERS': get_option('b_sanitize')},
    depends: mpi_targets,
    protocol: 'tap',
    suite: 'ompi',
    timeout: 400,
  )
endforeach
