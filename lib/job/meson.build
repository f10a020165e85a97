job_sources = files('bootstrap.c', 'join.c', 'latecomers.c', 'non_root.c', 'pmi.c',
  'pmi_client.c', 'pmix.c', 'pmix_directory.c', 'rank_table.c', 'record.c', 'root.c', 'sharing.c',
  'slurm.c')

# A module, so that libweft needs no launcher's library. Modules are all built beside libweft.
pmix = dependency('pmix', version: '>= 3', required: get_option('pmix'), include_type: 'system')
if pmix.found()
  provider_modules += {'pmix': {'sources': files('pmix_client.c'), 'dependencies': pmix}}
endif
