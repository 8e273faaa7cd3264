from cnnfd.cli import main

raise SystemExit(main())
