inbox_sources = files('queue.c', 'ring.c')
builtin_sources += inbox_sources + files(
  'copy.c', 'fence.c', 'greeting.c', 'link.c', 'memory.c', 'receive.c', 'send.c', 'shm.c',
  'socket.c',
)
