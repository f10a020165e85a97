# libweft-fi.so, the libfabric provider named weft.

libfabric = dependency('libfabric', version: '>= 1.17', include_type: 'system',
  required: get_option('libfabric_adapter'))
if not libfabric.found()
  message('Skipping the libfabric adapter: it is disabled, or libfabric-dev 1.17 is missing.')
  subdir_done()
endif

# libfabric dictates the signatures, with many parameters that this provider has no use for.
libfabric_adapter = shared_module('weft-fi',
  'admission.c', 'atomic.c', 'av.c', 'completion.c', 'counter.c', 'cq.c', 'endpoint.c',
  'endpoint_cache.c', 'eq.c', 'fabric.c', 'hints.c', 'info.c', 'memory.c', 'names.c', 'open_mpi.c',
  'open_mpi_procs.c', 'operation.c', 'progress.c', 'provider.c', 'receive.c', 'reorder.c',
  'report.c', 'rma.c', 'send.c', 'wait.c', open_mpi_corrections,
  c_args: ['-Wno-unused-parameter', '-fno-plt',
    '-DVERSION_MAJOR=' + meson.project_version().split('.')[0],
    '-DVERSION_MINOR=' + meson.project_version().split('.')[1]],
  dependencies: [weft_dep, base_headers, libfabric, threads,
    cc.find_library('dl', required: false)],
  link_args: '-Wl,-z,nodelete', # endpoint_cache.c closes an endpoint at exit
  gnu_symbol_visibility: 'hidden',
  install: true,
  install_dir: get_option('libdir') / 'libfabric',
  install_rpath: '$ORIGIN/..',
)
libfabric_adapter_directory = meson.current_build_dir()
