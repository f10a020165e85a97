# Open MPI 4.1 on weft, across the hosts of a lab.
if 'ompi4' not in ompi_components or mpi_programs.keys().length() == 0
  subdir_done()
endif

mpi_targets = ompi_components['ompi4'] + [weft_command]
foreach name, program : mpi_programs
  mpi_targets += program
endforeach

scripts = ['component', '../mpi/programs', '../mpi/failures']
foreach script : scripts + (get_option('b_sanitize') == 'none' ? ['../mpi/scenarios', '../mpi/generated'] : [])
  test('ompi_' + script.split('/')[-1], find_program(script + '.sh'),
    env: {'BUILD': meson.project_build_root(), 'SANITIZERS': get_option('b_sanitize')},
    depends: mpi_targets,
    protocol: 'tap',
    suite: 'ompi',
    timeout: 400,
  )
endforeach
