# Installing weft, and building programs against it.
# `./dev test package` runs the costly forms.
if get_option('b_sanitize') != 'none'
  subdir_done()
endif

foreach name : ['subproject']
  test(name, find_program(name + '.sh'), priority: 1, protocol: 'tap', suite: 'package', timeout: 600)
endforeach
