# Open MPI checks no BTL version when it loads a component, so only the 4.1 series is accepted.
ompi_wanted = get_option('ompi_adapter')
ompi = dependency('ompi-c', version: ['>= 4.1', '< 4.2'], include_type: 'system',
  required: ompi_wanted)
orte = dependency('orte', include_type: 'system', required: ompi_wanted)
if not (ompi.found() and orte.found() and
    cc.has_header('opal/mca/btl/btl.h', dependencies: orte, required: ompi_wanted))
  message('Skipping the Open MPI component: it needs the internal headers of Open MPI 4.1')
  subdir_done()
endif

ompi_component = shared_module('mca_btl_weft',
  'component.c', 'one_sided.c', 'peers.c', 'progress.c', 'send.c', 'settings.c', 'windows.c',
  name_prefix: '',
  # Open MPI's free lists are inline, and swap 16 bytes at once.
  c_args: ['-DNDEBUG', '-fno-plt', cc.get_supported_arguments('-mcx16')],
  dependencies: [
    weft_dep, ompi, orte,
    cc.find_library('open-pal', dirs: orte.get_variable('libdir')),
  ],
  gnu_symbol_visibility: 'hidden',
  override_options: ['c_std=gnu11'],
  install: true,
  install_dir: get_option('libdir') / 'openmpi',
  install_rpath: '$ORIGIN/..',
)
