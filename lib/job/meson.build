job_sources = files('card.c', 'guest.c', 'host.c', 'join.c')
