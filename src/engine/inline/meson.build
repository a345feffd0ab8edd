lib_sources += files('unsupported.c')
