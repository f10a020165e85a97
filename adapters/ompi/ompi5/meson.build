fs = import('fs')
prefix = get_option('ompi5_prefix')
trees = get_option('ompi5_headers')
asked = prefix != '' or trees.length() > 0

if prefix != ''
  libdirs = [prefix / 'lib', prefix / 'lib64']
  trees += prefix / 'include'
elif system_ompi.found() and system_ompi.version().startswith('5.')
  prefix = system_ompi.get_variable('prefix')
  libdirs = [system_ompi.get_variable('libdir')]
  trees += system_ompi.get_variable('includedir')
elif asked
  error('ompi5_headers is set, but pkg-config finds no Open MPI 5. Name one with -Dompi5_prefix.')
else
  subdir_done()
endif

# A tree is an installation's include directory, or Open MPI's source.
arguments = []
foreach tree : trees
  if not fs.is_dir(tree) or not fs.is_absolute(tree)
    error('"@0@", from ompi5_prefix or ompi5_headers, is not the full path of a directory'.format(tree))
  endif
  foreach place : ['openmpi', '.', 'opal/include', 'ompi/include', '3rd-party/openpmix/include']
    if fs.is_dir(tree / place)
      arguments += '-isystem' + tree / place
    endif
  endforeach
endforeach

# PMIx's functions come from the library that Open MPI has loaded.
pmix_headers = dependency('pmix', include_type: 'system', required: false)
ompi5_headers = declare_dependency(compile_args: arguments,
  dependencies: pmix_headers.partial_dependency(compile_args: true))
usable = cc.compiles('''
  #include <ompi_config.h>
  #include <ompi/win/win.h>
  #include <opal/mca/btl/btl.h>
  #include <opal/mca/pmix/pmix-internal.h>
  _Static_assert(OMPI_MAJOR_VERSION == 5, "");''',
  args: ['-D_GNU_SOURCE', '-std=gnu11'], dependencies: ompi5_headers,
  name: 'the internal headers of Open MPI 5')
if not usable
  why = ('its internal headers or those of PMIx are missing or incomplete. Name its include ' +
    'directory or its configured source with -Dompi5_headers; see docs/mpi.md.')
  assert(not asked, 'Cannot build the components for Open MPI 5: ' + why)
  message('Skipping the components for Open MPI 5: ' + why)
  subdir_done()
endif

# The BTL module has two more fields with this, and each comes with a parameter.
ompi_info = find_program(prefix / 'bin/ompi_info', 'ompi_info')
gpu_direct = run_command(ompi_info, '--param', 'btl', 'self', '--level', '9', check: true,
).stdout().contains('btl_self_accelerator_eager_limit')

ompi5 = [ompi5_headers]
foreach name : ['mpi', 'open-pal']
  ompi5 += cc.find_library(name, dirs: libdirs)
endforeach
components = []
foreach name, sources : ompi_sources
  components += shared_module(name, sources,
    dependencies: [weft_dep, ompi5, threads,
      declare_dependency(compile_args: '-DWEFT_OMPI_GDR=@0@'.format(gpu_direct.to_int()))],
    install_dir: get_option('libdir') / 'openmpi5',
    kwargs: ompi_options,
  )
endforeach
ompi_components += {'ompi5': components}
