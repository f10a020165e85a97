# Python finds its own symbols for an extension, so none is linked here.
python_core = shared_module('_core', python_core_sources,
  name_prefix: '',
  name_suffix: 'abi3.so',
  dependencies: [weft_dep, threads, python_headers],
  gnu_symbol_visibility: 'hidden',
  build_rpath: '$ORIGIN/lib',
  install_rpath: '$ORIGIN/lib',
  install: for_wheel,
  install_dir: python.get_install_dir(pure: false, subdir: 'weft'),
  install_tag: 'wheel',
)

python_files = ['__init__.py', '_base.py', '_command.py', '_core.pyi', '_endpoint.py', '_errors.py',
  '_export.py', '_resizing.py', '_types.py', 'aio.py', 'py.typed']

# Makes this folder of the build a package that the tests can import.
python_package = [python_core, custom_target('python-package',
  input: python_files,
  output: python_files,
  command: ['cp', '@INPUT@', '@OUTDIR@'],
)]

if not for_wheel
  subdir_done()
endif

python.install_sources(python_files, pure: false, subdir: 'weft', install_tag: 'wheel')
python.install_sources('torch/__init__.py', 'torch/_algorithms.py', 'torch/_group.py',
  'torch/_rendezvous.py', 'torch/_tensors.py', 'torch/_transport.py', 'torch/_work.py',
  pure: false,
  subdir: 'weft/torch',
  install_tag: 'wheel',
)

# A wheel holds no symbolic links, and its files are not relinked. So the library goes by its
# soname, and lies in ../lib from the command, as it does in the build.
bundled = {'lib': {'libweft.so.1': libweft}, 'bin': {'weft': weft_command}}
foreach module : modules
  bundled += {'lib': bundled['lib'] + {import('fs').name(module.full_path()): module}}
endforeach
foreach folder, targets : bundled
  foreach name, target : targets
    custom_target('wheel-' + name,
      input: target,
      output: name,
      command: ['cp', '@INPUT@', '@OUTPUT@'],
      install: true,
      install_dir: python.get_install_dir(pure: false, subdir: 'weft' / folder),
      install_tag: 'wheel',
    )
  endforeach
endforeach
