# The Python package, as it lies in the build. Those with PyTorch are in tests/torch.
if python_package.length() == 0
  subdir_done()
endif

python_env = test_env + {
  'COMMAND': weft_command.full_path(),
  'LD_LIBRARY_PATH': meson.project_build_root() / 'tests/gpu/stand_in',
  'PYTHONDONTWRITEBYTECODE': '1',
  'PYTHONPATH': meson.project_build_root() / 'python',
}

# Python cannot load a sanitized library unless it was started with the sanitizer.
foreach name : ['buffers', 'event_loop', 'gpu', 'interrupts', 'lifetimes', 'manual', 'messages',
  'one_sided', 'waiting']
  test('python-' + name, python,
    args: ['-m', 'tests.python.' + name],
    depends: [python_package, weft_command, cuda_stand_in, modules],
    env: python_env,
    protocol: 'tap',
    suite: ['python', 'unsanitized'],
    timeout: 180,
    workdir: meson.project_source_root(),
  )
endforeach
