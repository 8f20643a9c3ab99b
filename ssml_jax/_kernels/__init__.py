"""Operations with a textbook meaning. Speed, rounding care and platforms matter only here."""
