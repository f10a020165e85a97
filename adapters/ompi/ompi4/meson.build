orte = dependency('orte', include_type: 'system', required: false)
if not (system_ompi.found() and system_ompi.version().startswith('4.1.') and orte.found() and
    cc.has_header('opal/mca/btl/btl.h', dependencies: orte))
  message('Skipping the components for Open MPI 4.1: they need its internal headers')
  subdir_done()
endif

ompi4 = [system_ompi, orte, cc.find_library('open-pal', dirs: orte.get_variable('libdir'))]
components = []
foreach name, sources : ompi_sources
  components += shared_module(name, sources,
    dependencies: [weft_dep, ompi4, threads],
    install_dir: get_option('libdir') / 'openmpi',
    kwargs: ompi_options,
  )
endforeach
ompi_components += {'ompi4': components}
