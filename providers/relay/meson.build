relay_protocol = files('protocol.c')
builtin_sources += relay_protocol + files('mux.c', 'relay.c', 'stream.c', 'upcalls.c')
