# weft doctor, against healthy and faulty labs.
doctor_targets = [weft_command, modules, member, get_variable('efa_mock', [])]
foreach name, source : {'odd-host': 'odd_host.c', 'liar': 'liar.c', 'listens': 'listens.c'}
  doctor_targets += shared_module(name, source,
    include_directories: public_include,
    dependencies: cc.find_library('dl', required: false),
    override_options: ['b_sanitize=none'],
  )
endforeach

foreach name : ['alone', 'certify', 'network', 'parts', 'rdma', 'slow']
  test('doctor_' + name, find_program(name + '.sh'),
    env: {'BUILD': meson.project_build_root()},
    depends: doctor_targets,
    protocol: 'tap',
    suite: 'doctor',
    is_parallel: name != 'slow',
    priority: name == 'slow' ? -1 : 0,
    timeout: 300,
  )
endforeach
