version: v2
modules:
  - path: .
lint:
  use: [BASIC]
  except: [PACKAGE_DIRECTORY_MATCH]
breaking:
  use: [WIRE_JSON]
  ignore: [internal/work] # never stored
