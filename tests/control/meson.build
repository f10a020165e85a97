# What a service needs: giving up, bounds, admission, shutting down, meshes, barriers and counters.
control = executable('control',
  'barrier.c', 'bounds.c', 'cancel.c', 'deadline.c', 'lifecycle.c', 'main.c', 'mesh.c',
  'observing.c', '../conformance/region.c',
  include_directories: '../conformance',
  dependencies: harness_dep,
)
foreach name, variant : {
  'tcp': ['tcp', {}, ['quick', 'threads']],
  'tcp-plain': ['tcp', {'WEFT_ENCRYPTION': 'off'}, ['unsanitized']],
  'shm': ['shm', {'WEFT_PROVIDERS': 'shm'}, ['quick']],
}
  test('control-' + name, control,
    args: '--provider=' + variant[0],
    env: test_env + variant[1],
    protocol: 'tap',
    suite: ['control'] + variant[2],
    timeout: 300,
  )
endforeach
