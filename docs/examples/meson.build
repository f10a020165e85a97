hello_example = executable('hello', 'hello.c', dependencies: weft_dep)
