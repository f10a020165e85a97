# Portable MPI programs that check their own data, built here for the system's Open MPI.
mpi_programs = {}
mpi = dependency('ompi-c', include_type: 'system', required: false)
if not mpi.found() or get_option('b_sanitize') == 'thread'
  subdir_done()
endif

foreach name : ['any_source', 'buffering', 'busy_target', 'collectives', 'compute', 'datatypes',
  'duplicates', 'lifecycle_crash', 'lifecycle_late', 'lifecycle_sessions', 'lifecycle_ulfm',
  'mpi_soak', 'mpi_yardstick', 'one_sided', 'padded_pairs', 'partitions', 'probes',
  'spawn', 'startup', 'strided', 'synchronous', 'threaded_windows', 'threads', 'unreadable',
  'window_corners']
  mpi_programs += {name: executable(name, name + '.c', dependencies: [mpi, threads])}
endforeach

generated_sources = []
foreach name : ['buffers', 'contention', 'elements', 'epochs', 'layouts', 'main', 'messages',
  'misuse', 'names', 'ordering', 'partitioned', 'ranks', 'rma', 'sample', 'sendrecv', 'transfers',
  'verdict', 'windows']
  generated_sources += 'generated' / name + '.c'
endforeach
mpi_programs += {
  'generated': executable('generated', generated_sources, dependencies: [mpi, threads]),
}
