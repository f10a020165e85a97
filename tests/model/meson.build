# The shared-memory provider and the lock, from their own source, under the model checker relacy.
if get_option('b_sanitize') != 'none' or get_option('b_lto')
  subdir_done()
endif

test('model', find_program('run.sh'),
  args: static_library('scenarios', 'lock.c', 'main.c', 'shm.c', '../../lib/base/lock.c',
    '../../providers/shm/memory.c', shm_sources,
    c_args: ['-include', meson.current_source_dir() / 'atomics.h'],
    include_directories: [public_include, '../../providers/shm'],
    dependencies: base_headers,
  ),
  protocol: 'tap',
  suite: 'model',
  timeout: 300,
)
