# The measurements behind `weft bench`. They use weft.h alone, as any program would.
bench_library = static_library('bench',
  'alltoall.c', 'benchmarks.c', 'collective.c', 'compute.c', 'cuda.c',
  'describe.c', 'duplex.c', 'idle.c',
  'incast.c', 'matching.c', 'memory.c', 'messages.c', 'mixed.c', 'one_sided.c', 'payload.c',
  'progress.c', 'report.c', 'ring.c', 'rpc.c', 'rpc_transport.c', 'soak.c', 'soak_operations.c',
  'support.c', 'sweep.c', 'threads.c', 'transport.c', 'window.c', 'workload.c', 'yardstick.c',
  c_args: cc.has_function('mallinfo2', prefix: '#include <malloc.h>') ? ['-DHAVE_MALLINFO2'] : [],
  dependencies: [weft_dep, dependency('jansson'), threads, cc.find_library('dl', required: false)],
)
# Whole, since an `ar` without the compiler's plugin, such as conda's, cannot index code for LTO.
bench_dep = declare_dependency(link_whole: bench_library, include_directories: '.')
