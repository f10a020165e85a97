# The relay and the gateway speak TLS too, so the command compiles these as well.
tls_sources = files('record.c', 'tls.c')
