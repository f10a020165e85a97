relay_protocol = files('handshake.c', 'protocol.c')
relay_sources = relay_protocol + files('mux.c', 'relay.c', 'stream.c', 'upcalls.c')
builtin_sources += relay_sources
