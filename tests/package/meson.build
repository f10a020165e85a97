# Installing weft, and building programs against it.
