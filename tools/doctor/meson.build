doctor_sources = files('conductor.c', 'control.c', 'doctor.c', 'findings.c', 'host_findings.c',
  'path_findings.c', 'paths.c', 'prober.c', 'report.c', 'slow.c', 'support.c', 'survey.c',
  'target.c', 'worker.c')
