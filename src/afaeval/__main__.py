from afaeval.cli import main

raise SystemExit(main())
