inbox_sources = files('queue.c', 'ring.c')
shm_sources = inbox_sources + files(
  'copy.c', 'fence.c', 'greeting.c', 'link.c', 'receive.c', 'send.c', 'shm.c', 'socket.c',
)
builtin_sources += shm_sources + files('memory.c') # which a test replaces
