# `make docs` gathers the pages and builds the site. Every page is listed, so a new one needs no entry here.
site_name: btrkernels
docs_dir: build/pages
site_dir: build/site
exclude_docs: __pycache__/
use_directory_urls: false # so that it can be read without a server
strict: true
validation:
  anchors: warn
  absolute_links: warn
  unrecognized_links: warn
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from the network
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [build/as-installed]
          options:
            extensions: [docs/api_extension.py]
            docstring_options: { warn_unknown_params: false, warn_missing_types: false } # for "images, masks: ..."
            heading_level: 2
            show_root_heading: true
            inherited_members: true
            show_source: false
            separate_signature: true
            show_signature_annotations: true
            line_length: 100
            merge_init_into_class: true
            members_order: __all__
            filters: ["!^_"]
