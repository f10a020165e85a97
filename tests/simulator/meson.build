# The core alone, with the simulator in place of its providers, clock and interfaces.
simulator = executable('simulator',
  'copies.c', 'inside.c', 'main.c', 'model.c', 'network.c', 'provider.c', 'world.c',
  '../../providers/self/self.c',
  include_directories: [public_include, include_directories('../../lib')],
  link_with: core,
  link_args: ['-Wl,--wrap=clock_gettime,--wrap=dlopen,--wrap=dlsym,--wrap=dlclose'],
  dependencies: core_dependencies,
)

test('simulator', simulator,
  args: ['1', get_option('b_sanitize') == 'none' ? '10000' : '3000'],
  protocol: 'tap',
  suite: 'simulator',
  timeout: 300,
)

multitude = executable('multitude', 'multitude.c', 'inside.c', '../../providers/self/self.c',
  include_directories: [public_include, include_directories('../../lib')],
  link_with: core,
  link_args: ['-Wl,--wrap=clock_gettime,--wrap=getrlimit64'],
  dependencies: core_dependencies,
)

test('multitude', multitude,
  args: get_option('b_sanitize') == 'none' ? '100000' : '2000',
  protocol: 'tap',
  suite: 'simulator',
  timeout: 300,
)
