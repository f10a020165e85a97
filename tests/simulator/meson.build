# The core, with the simulator in place of its clock and interfaces. The providers that a program
# here defines are not taken from the archive.
simulator = executable('simulator',
  'basics.c', 'copies.c', 'inside.c', 'tls.c', 'main.c', 'model.c', 'network.c', 'provider.c', 'world.c',
  link_args: ['-Wl,--wrap=clock_gettime,--wrap=dlopen,--wrap=dlsym,--wrap=dlclose',
    '-Wl,--wrap=probe_span'],
  dependencies: core_dep,
)

test('simulator', simulator,
  args: ['1', get_option('b_sanitize') == 'none' ? '10000' : '3000'],
  protocol: 'tap',
  suite: ['simulator', 'quick'],
  timeout: 300,
)

multitude = executable('multitude', 'multitude.c', 'basics.c', 'inside.c', 'tls.c', 'stage.c',
  link_args: ['-Wl,--wrap=clock_gettime,--wrap=getrlimit64'],
  dependencies: core_dep,
)

test('multitude', multitude,
  args: get_option('b_sanitize') == 'none' ? '100000' : '2000',
  protocol: 'tap',
  suite: 'simulator',
  timeout: 300,
)

hosts = executable('simulated-hosts', 'hosts/brief_links.c', 'hosts/connecting.c', 'hosts/failure.c',
  'hosts/hub.c', 'hosts/main.c', 'hosts/provider.c', 'basics.c', 'inside.c', 'tls.c', 'stage.c',
  link_args: ['-Wl,--wrap=clock_gettime,--wrap=getrlimit64'],
  dependencies: core_dep,
)

test('simulated-hosts', hosts, protocol: 'tap', suite: ['simulator', 'quick'], timeout: 120)

# The sanitizers do not follow its coroutines.
if get_option('b_sanitize') == 'none'
  ranks = executable('ranks', 'ranks.c', 'basics.c', 'inside.c', 'tls.c', 'stage.c',
    link_args: ['-Wl,--wrap=clock_gettime,--wrap=getrlimit64,--wrap=ppoll,--wrap=__ppoll_chk',
      '-Wl,--wrap=eventfd,--wrap=stat64,--wrap=address_decode'],
    dependencies: core_dep,
  )
  test('simulated-ranks', ranks, args: '3000', protocol: 'tap', suite: 'simulator', timeout: 300)
endif
