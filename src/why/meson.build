lib_sources += files(
  'activity.c',
  'causes.c',
  'compare.c',
  'next.c',
  'pieces.c',
  'render.c',
  'survey.c',
  'traits.c',
  'wakers.c',
  'wall.c',
  'why.c',
  'words.c',
)
