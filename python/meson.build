# The Python package. `pip install .` builds it as a wheel, and the tests build it for themselves.
for_wheel = get_option('wheel')
python_package = []
if not for_wheel and not with_tests
  subdir_done()
endif

# The tests take the system's Python, for which its package manager has NumPy.
python_required = for_wheel or get_option('auto_features').enabled()
python = import('python').find_installation(for_wheel ? '' : '/usr/bin/python3',
  required: python_required,
)
if not python.found() or python.language_version().version_compare('< 3.11')
  assert(not python_required, 'the Python package needs Python 3.11 or later')
  subdir_done()
endif
python_headers = declare_dependency(compile_args: ['-isystem', python.get_path('include')])
if not cc.has_header('Python.h', dependencies: python_headers, required: python_required)
  subdir_done()
endif

python_core_sources = files('core/context.c', 'core/endpoint.c', 'core/interrupt.c', 'core/log.c',
  'core/memory.c', 'core/module.c', 'core/operation.c', 'core/progress.c', 'core/signals.c')
subdir('weft')
if for_wheel
  python.install_sources('_weft_torch_entry.py', pure: false, install_tag: 'wheel')
endif
