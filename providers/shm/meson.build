segment_sources = files('fifo.c', 'ring.c')
shm_sources = segment_sources + files(
  'control.c', 'copy.c', 'fence.c', 'hello.c', 'link.c', 'receive.c', 'send.c', 'shm.c', 'socket.c', 'watch.c',
)
builtin_sources += shm_sources + files('memory.c') # which a test replaces
