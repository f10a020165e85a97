# What every test shares, and the list of suites.

cmocka = dependency('cmocka', required: get_option('tests'))
if not cmocka.found()
  subdir_done()
endif

# A dictionary, so that a test can add to it: env: test_env + {'WEFT_SPIN': '0'}
test_env = {'CMOCKA_MESSAGE_OUTPUT': 'TAP', 'WEFT_IF_INCLUDE': 'lo', 'WEFT_PROVIDERS': 'tcp'}

foreach suite : ['support', 'unit', 'fuzz', 'conformance', 'simulator', 'process', 'command', 'bench', 'network',
  'shm', 'verbs', 'ofi', 'mpi', 'ompi', 'libfabric', 'launch', 'reach', 'doctor', 'release', 'package']
  subdir(suite)
endforeach
