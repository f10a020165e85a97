# The BTL and the one-sided component, for Open MPI 4.1 and for Open MPI 5. Their structs differ,
# and Open MPI checks no version when it loads a component, so each series has its own folder.
ompi_wanted = get_option('ompi_adapter')
ompi_components = {}

ompi_sources = {
  'mca_btl_weft': files('abort.c', 'btl/component.c', 'btl/layout.c', 'btl/peers.c',
    'btl/progress.c', 'btl/rdma.c', 'btl/send.c', 'btl/settings.c', 'btl/startup.c'),
  'mca_osc_weft': files('abort.c', 'osc/attach.c', 'osc/component.c', 'osc/epochs.c',
    'osc/layouts.c', 'osc/locks.c', 'osc/messages.c', 'osc/operations.c', 'osc/reduce.c',
    'osc/target.c') + open_mpi_corrections,
}
ompi_options = {
  'name_prefix': '',
  # Open MPI's free lists are inline, and swap 16 bytes at once.
  'c_args': ['-DNDEBUG', '-fno-plt', cc.get_supported_arguments('-mcx16')],
  # Open MPI unloads its components, while the progress thread may be in a handler.
  'link_args': '-Wl,-z,nodelete',
  'gnu_symbol_visibility': 'hidden',
  'override_options': ['c_std=gnu11'],
  'install': true,
  'install_rpath': '$ORIGIN/..',
}

if ompi_wanted.allowed()
  system_ompi = dependency('ompi-c', include_type: 'system', required: false)
  subdir('ompi4')
  subdir('ompi5')
endif
if ompi_wanted.enabled() and ompi_components.keys().length() == 0
  error('ompi_adapter needs the internal headers of Open MPI 4.1 or 5; see docs/mpi.md')
endif
