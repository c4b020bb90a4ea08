load_from:
  - python_module:
      module_name: flora_assets.definitions
      location_name: flora
