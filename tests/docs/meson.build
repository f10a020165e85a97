# The commands and programs that the manual shows.

test('docs_accounted', find_program('python3'),
  args: ['-B', '-m', 'tests.docs.accounted'],
  protocol: 'tap',
  suite: ['docs', 'quick'],
  workdir: meson.project_source_root(),
)

# The manual's `cc` lines cannot link a sanitized library.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

ask_main = static_library('ask_main', 'ask_main.c', include_directories: public_include)
tensor_main = static_library('tensor_main', 'tensor_main.c',
  include_directories: [public_include, '../gpu'],
  dependencies: base_headers,
)
docs_targets = modules + [weft_command, hello_example, ask_main, tensor_main, cuda_stand_in]
if 'ompi4' in ompi_components and 'startup' in mpi_programs
  docs_targets += ompi_components['ompi4'] + [mpi_programs['startup']]
endif
if is_variable('libfabric_adapter')
  docs_targets += libfabric_adapter
endif

test('docs_commands', find_program('commands.sh'),
  env: {'BUILD': meson.project_build_root()},
  depends: docs_targets,
  protocol: 'tap',
  suite: 'docs',
  timeout: 400,
)
