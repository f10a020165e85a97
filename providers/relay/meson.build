relay_protocol = files('protocol.c')
builtin_sources += relay_protocol + files('relay.c', 'stream.c', 'trunk.c')
