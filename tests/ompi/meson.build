# Open MPI 4.1 on weft, across the hosts of a lab.
if 'ompi4' not in ompi_components or mpi_programs.keys().length() == 0
  subdir_done()
endif

mpi_targets = ompi_components['ompi4'] + [weft_command]
gpu_direct = cc.get_define('OPAL_CUDA_GDR_SUPPORT', prefix: '#include <opal_config.h>',
  dependencies: ompi4).to_int()
mpi_targets += shared_module('other_layout', ompi_sources['mca_btl_weft'],
  dependencies: [weft_dep, ompi4, threads, declare_dependency(compile_args:
    '-DWEFT_OMPI_GDR=@0@'.format(1 - gpu_direct))],
  kwargs: ompi_options + {'install': false},
)
mpi_targets += executable('outsider', 'outsider.c', dependencies: weft_dep)
foreach name, program : mpi_programs
  mpi_targets += program
endforeach

# One job across three hosts, for the runs that cannot afford them all.
test('ompi_one_job', find_program('../mpi/programs.sh'),
  args: 'collectives',
  env: {'BUILD': meson.project_build_root()},
  depends: [ompi_components['ompi4'], weft_command, mpi_programs['collectives']],
  protocol: 'tap',
  suite: ['ompi', 'quick', 'lto'],
  timeout: 120,
)

scripts = ['component', '../mpi/programs', '../mpi/failures']
if get_option('b_sanitize') == 'none'
  scripts += ['../mpi/generated', '../mpi/lifecycle', '../mpi/scenarios']
endif
foreach script : scripts
  test('ompi_' + script.split('/')[-1], find_program(script + '.sh'),
    env: {'BUILD': meson.project_build_root(), 'SANITIZERS': get_option('b_sanitize')},
    depends: mpi_targets,
    priority: 1,
    protocol: 'tap',
    suite: 'ompi',
    timeout: 400,
  )
endforeach
