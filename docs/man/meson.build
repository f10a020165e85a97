install_man('weft.1', 'weft.7')
