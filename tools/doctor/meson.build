doctor_sources = files('certificates.c', 'checks.c', 'conductor.c', 'control.c', 'doctor.c',
  'findings.c', 'host_findings.c', 'mirror.c', 'missing_parts.c', 'path_findings.c', 'paths.c',
  'prober.c', 'report.c', 'slow.c', 'support.c', 'survey.c', 'target.c', 'trial.c', 'worker.c')
