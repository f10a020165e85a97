# What every test shares, and the list of suites.
#
# `./dev test all` runs every test. A test may also join these suites:
#   quick         `./dev test`, which installs only the packages in ./dev's quick_needs
#   threads       `./dev test thread`
#   lto           `./dev test lto`
#   unsanitized   left out of `./dev test address`, where other tests run the same library code
# Those commands build only a test's program and its `depends`, so that list must be complete.
#
# Long tests have priority 1, so that they start first. A test that runs alone has priority -1:
# meson idles until all earlier tests have ended, and should do so only once.

cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# A dictionary, so that a test can add to it: env: test_env + {'WEFT_SPIN': '0'}
test_env = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'WEFT_IF_INCLUDE': 'lo', 'WEFT_PROVIDERS': 'tcp'}

foreach suite : ['support', 'unit', 'conformance', 'control', 'simulator', 'process', 'security',
  'command', 'bench', 'network', 'shm', 'rdma', 'verbs', 'ofi', 'fuzz', 'mpi', 'ompi', 'libfabric', 'launch', 'reach',
  'doctor', 'gpu', 'model', 'service', 'release', 'package', 'python', 'docs']
  subdir(suite)
endforeach
