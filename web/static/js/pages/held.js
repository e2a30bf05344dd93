// The page of a restored host, which stands in for every page until the host is released.

import { find } from "../dom.js";

find("#again").addEventListener("click", () => location.reload());
