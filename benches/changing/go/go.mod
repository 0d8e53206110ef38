module changing

go 1.22

require sinter v0.0.0

replace sinter => ../../../go
