hello_example = executable('hello', 'hello.c', dependencies: weft_dep)
examples = [hello_example]
foreach name : ['client', 'event_loop', 'server']
  examples += executable(name, name + '.c',
    dependencies: [weft_dep, dependency('libevent_core', include_type: 'system')],
  )
endforeach
foreach name : ['client', 'server']
  examples += executable('kv-' + name, 'kv' / name + '.c',
    dependencies: [weft_dep, dependency('libevent_core', include_type: 'system')],
  )
endforeach
