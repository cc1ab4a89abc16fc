# `make docs` builds the manual into build/site. docs/index.md is its table of contents.
site_name: feedmill
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [scripts/docs_hooks.py]
watch: [src, README.md, README.zh-CN.md]

theme:
  name: readthedocs
  highlightjs: false  # The site fetches nothing from other servers.

extra_css: [site.css]

validation:
  absolute_links: warn
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - attr_list
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: ["scripts/docs_hooks.py:FencedExamples"]
            filters: ["!^_"]
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
